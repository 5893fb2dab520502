// For a tree whose keys are its own tokens': a run's offset is its first row times the stride.
#include "attention.h"
#include "threads.h"

namespace {

// Adds to `of_keys` and `of_values`, which are [tokens, size] of this key head.
void backward_block(const Block& block, const Matrix& gradient, const Matrix& of_query, float* of_keys, float* of_values) {
  const Attention& all = block.all;
  Index size = block.size, padded = block.padded;
  alignas(64) float queries[BLOCK * MAX_SIZE], queries_in_lanes[MAX_SIZE * BLOCK];
  alignas(64) float gradients[BLOCK * MAX_SIZE], gradients_in_lanes[MAX_SIZE * BLOCK];
  alignas(64) float of_queries[MAX_SIZE * BLOCK], totals[BLOCK] = {}, means[BLOCK] = {};
  block.gather(all.query, all.scale, queries);
  block.gather(gradient, 1, gradients);
  block.to_lanes(queries, queries_in_lanes);
  block.to_lanes(gradients, gradients_in_lanes);
  memset(of_queries, 0, 4 * padded * BLOCK);
  for (Index lane = 0; lane < block.lanes; lane++) {
    Row output = block.part(all.output, lane);
    Floats mean{};  // Of the gradient in the softmax's weights, under those weights.
    for (Index at = 0; at < size; at += LANES) mean += output.get(at) * load(gradients + lane * padded + at);
    means[lane] = sum_of(mean);
    totals[lane] = block.total(lane);
  }

  Chunk chunk;
  auto add_to = [&](float* sums, const float* weights, const float* states) {
    alignas(64) float own[CHUNK * MAX_SIZE];
    Index lane = chunk.first_lane;
    multiply(chunk.count, padded, chunk.width(), {weights + lane, BLOCK, 1}, states + lane * padded, padded, own, padded, false);
    for (Index key = 0; key < chunk.count; key++) {
      float* to = sums + chunk.origins[key].offset / all.stride * size;
      for (Index at = 0; at < size; at += LANES) store(to + at, load(to + at, size - at) + load(own + key * padded + at), size - at);
    }
  };
  auto through_chunk = [&] {
    alignas(64) float weights[CHUNK * BLOCK], of_scores[CHUNK * BLOCK];
    chunk.score(block, chunk.keys, queries_in_lanes, weights);
    chunk.score(block, chunk.values, gradients_in_lanes, of_scores);
    int32_t window = all.window;
    for (Index lane = chunk.first_lane; lane < chunk.last_lane; lane += LANES) {
      Ints index = load<Ints>(block.index + lane), position = load<Ints>(block.position + lane);
      Floats total = load(totals + lane), mean = load(means + lane);
      for (Index key = 0, keys = chunk.count; key < keys; key++) {
        Index at = key * BLOCK + lane;
        Floats weight = chunk.is_seen(key, index, position, window) ? exponential(load(weights + at) - total) : Floats{};
        store(weights + at, weight);
        store(of_scores + at, weight * (load(of_scores + at) - mean));
      }
    }
    chunk.mix(block, chunk.keys, of_scores, of_queries);
    add_to(of_keys, of_scores, queries);
    add_to(of_values, weights, gradients);
  };
  for (Index number = 0; number < all.runs.rows; number++) chunk.add(block, block.visible(all.run(number)), through_chunk);
  chunk.flush(through_chunk);

  float* as_rows = queries;
  block.to_rows(of_queries, as_rows);
  for (Index lane = 0; lane < block.lanes; lane++) {
    Row out = block.part(of_query, lane);
    for (Index at = 0; at < size; at += LANES) out.set(at, load(as_rows + lane * padded + at) * float(all.scale));
  }
}

}  // namespace

// Each row of `scratch` is one task's sums for the keys and values of one head. There are as many
// for each head, and they share out its blocks.
KERNEL attention_backward(const Attention& all, const Matrix& gradient, const Matrix& of_query, const Matrix& of_key,
                          const Matrix& of_value, const Matrix& scratch) {
  if (const char* broken = all.check()) return broken;
  Index tokens = all.tokens(), size = all.size(), heads = all.key_heads, parts = scratch.rows / heads;
  REQUIRE(gradient.is_real(tokens, all.query.columns) && of_query.is_real(tokens, all.query.columns));
  REQUIRE(of_key.is_real(tokens, heads * size) && of_value.is_real(tokens, heads * size));
  REQUIRE(parts > 0 && scratch.is(FLOAT32, parts * heads, 2 * tokens * size));
  parallel_for(parts * heads, [&](Index task) {
    float* sums = scratch.at(task);
    memset(sums, 0, 4 * scratch.columns);
    for (Index number = task / heads; number < all.blocks(); number += parts) {
      backward_block(Block(all, number, task % heads), gradient, of_query, sums, sums + tokens * size);
    }
  });
  for_each_row(2 * tokens, parts * heads * size, [&](Index row) {
    Row out = row < tokens ? of_key.row(row) : of_value.row(row - tokens);
    for (Index head = 0; head < heads; head++) {
      for (Index at = 0; at < size; at += LANES) {
        Floats sum{};
        for (Index part = 0; part < parts; part++) sum += load(scratch.at(part * heads + head, row * size + at), size - at);
        out.part(head * size, size).set(at, sum);
      }
    }
  });
  return nullptr;
}
