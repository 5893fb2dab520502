#include "attention.h"

#include "threads.h"

void multiply(Index rows, Index columns, Index depth, Left a, const float* b, Index b_stride, float* out,
              Index out_stride, bool adds) {
  for (Index column = 0; column < columns; column += WIDE) {
    for_each_tile(0, rows, [=](Index first, auto height) __attribute__((noinline)) {
      Tile<Float32, height.value, 2> tile;
      const float *left = a.data + first * a.row_stride, *right = b + column;
      Index row_stride = a.row_stride, left_step = a.depth_stride, right_step = b_stride, stride = out_stride;
      for (Index k = depth; k > 0; k--, left += left_step, right += right_step) tile.add(left, row_stride, (const char*)right);
      float* corner = out + first * stride + column;
      bool has_addend = adds;
      UNROLL for (Index row = 0; row < height.value; row++) {
        UNROLL for (Index v = 0; v < 2; v++) {
          float* to = corner + row * stride + v * LANES;
          store(to, has_addend ? load(to) + tile.sums[row][v] : tile.sums[row][v]);
        }
      }
    });
  }
}

namespace {

// A softmax under way: each lane's highest score so far, and its sums relative to that.
struct Partial {
  alignas(64) float top[BLOCK], weight[BLOCK], values[BLOCK * MAX_SIZE];

  void clear(Index numbers) {
    std::fill(top, top + BLOCK, MASKED);
    std::fill(weight, weight + BLOCK, 0.0f);
    memset(values, 0, 4 * numbers);
  }
};

// `sums.values` is [size, BLOCK].
void attend_to_chunk(const Block& block, const Chunk& chunk, const float* in_lanes, Partial& sums) {
  alignas(64) float scores[CHUNK * BLOCK];
  chunk.score(block, chunk.keys, in_lanes, scores);
  Index keys = chunk.count, size = block.size;
  int32_t window = block.all.window;
  for (Index lane = chunk.first_lane; lane < chunk.last_lane; lane += LANES) {
    Ints index = load<Ints>(block.index + lane), position = load<Ints>(block.position + lane);
    Floats earlier = load(sums.top + lane), top = earlier, weight{};
    for (Index key = 0; key < keys; key++) {
      float* at = scores + key * BLOCK + lane;
      Floats score = chunk.is_seen(key, index, position, window) ? load(at) : splat(-INFINITY);
      store(at, score);
      top = larger(top, score);
    }
    for (Index key = 0; key < keys; key++) {
      float* at = scores + key * BLOCK + lane;
      Floats own = exponential(load(at) - top);
      store(at, own);
      weight += own;
    }
    Floats fade = exponential(earlier - top);
    store(sums.top + lane, top);
    store(sums.weight + lane, load(sums.weight + lane) * fade + weight);
    for (float* at = sums.values + lane; at < sums.values + size * BLOCK; at += BLOCK) store(at, load(at) * fade);
  }
  chunk.mix(block, chunk.values, scores, sums.values);
}

// For a run that too few queries see to fill a vector, as a reply's own tokens in decoding. Here
// the vectors run along a head, and `sums.values` is [lanes, size].
void attend_to_run(const Block& block, const Run& run, const float* queries, Partial& sums) {
  constexpr Index KEYS = 32, AHEAD = 8;
  Index first = block.lane_of(run.first), lanes = block.lane_of(run.last) - first;
  Index size = block.size, stride = run.spread ? block.stride(run) / 4 : size;
  alignas(64) float widened[KEYS * MAX_SIZE];
  auto states = [&](Index field, Index start, Index count) {
    if (run.spread) return block.state(field, run, start);
    block.widen(field, run, start, count, widened);
    return (const float*)widened;
  };
  for (Index key = 0; run.spread && key < min(AHEAD, run.count); key++) block.prefetch(run, key);
  for (Index start = 0; start < run.count; start += KEYS) {
    Index count = min(KEYS, run.count - start);
    alignas(64) float scores[LANES][KEYS] = {};
    const float* keys = states(block.all.keys, start, count);
    for (Index key = 0; key < count; key++) {
      if (run.spread && start + key + AHEAD < run.count) block.prefetch(run, start + key + AHEAD);
      const float* k = keys + key * stride;
      for (Index i = 0; i < lanes; i++) {
        const float* q = queries + (first + i) * size;
        Floats even{}, odd{};
        for (Index at = 0; at < size; at += WIDE) {
          even += load(q + at) * load(k + at);
          odd += load(q + at + LANES) * load(k + at + LANES);
        }
        scores[i][key] = sum_of(even + odd);
      }
    }
    for (Index i = 0; i < lanes; i++) {
      Index lane = first + i;
      int32_t newest = block.position[lane] - run.position - start;
      int32_t lowest = newest - block.all.window + 1, highest = min<Index>(newest, count - 1);
      Floats tops = splat(sums.top[lane]), weights{};
      for (int32_t at = 0; at < KEYS; at += LANES) {
        Ints key = lane_numbers() + at;
        Floats score = (key >= lowest) & (key <= highest) ? load(scores[i] + at) : splat(-INFINITY);
        store(scores[i] + at, score);
        tops = larger(tops, score);
      }
      float top = max_of(tops), fade = std::exp(sums.top[lane] - top);
      for (Index at = 0; at < KEYS; at += LANES) {
        Floats own = exponential(load(scores[i] + at) - top);
        store(scores[i] + at, own);
        weights += own;
      }
      sums.top[lane] = top;
      sums.weight[lane] = sums.weight[lane] * fade + sum_of(weights);
      float* values = sums.values + lane * size;
      for (Index at = 0; at < size; at += LANES) store(values + at, load(values + at) * fade);
    }
    multiply(lanes, size, count, {scores[0], KEYS, 1}, states(block.all.values, start, count), stride,
             sums.values + first * size, size, true);
  }
}

void attend_block(const Block& block) {
  const Attention& all = block.all;
  alignas(64) float queries[BLOCK * MAX_SIZE], in_lanes[MAX_SIZE * BLOCK];
  Partial many, few;
  Chunk chunk;
  block.gather(all.query, all.scale, queries);
  block.to_lanes(queries, in_lanes);
  many.clear(block.padded * BLOCK);
  few.clear(block.lanes * block.padded);

  auto attend = [&] { attend_to_chunk(block, chunk, in_lanes, many); };
  for (Index number = 0; number < all.runs.rows; number++) {
    Run run = block.visible(all.run(number));
    if (run.count <= 0) continue;
    if ((run.last - run.first) * block.group <= LANES && block.size == block.padded) {
      attend_to_run(block, run, queries, few);
    } else {
      chunk.add(block, run, attend);
    }
  }
  chunk.flush(attend);

  float* of_many = queries;
  block.to_rows(many.values, of_many);
  for (Index lane = 0; lane < block.lanes; lane++) {
    float top = max(many.top[lane], few.top[lane]);
    float a = std::exp(many.top[lane] - top), b = std::exp(few.top[lane] - top);
    float weight = a * many.weight[lane] + b * few.weight[lane];
    block.total(lane) = top + std::log(weight);
    Row out = block.part(all.output, lane);
    for (Index at = 0, start = lane * block.padded; at < block.size; at += LANES) {
      out.set(at, load(of_many + start + at) * (a / weight) + load(few.values + start + at) * (b / weight));
    }
  }
}

}  // namespace

KERNEL attention(const Attention& all) {
  if (const char* broken = all.check()) return broken;
  parallel_for(all.blocks() * all.key_heads, [&](Index task) {
    attend_block(Block(all, task / all.key_heads, task % all.key_heads));
  });
  return nullptr;
}
