// Over the vocabulary: the learner's log-probabilities, and drawing a token. Both obey the same masks.
#include "matrix.h"
#include "threads.h"

namespace {

constexpr Index DRAW_BLOCK = 256;  // As in scheduling/drawing.py.

struct Logits {
  float* data;
  Index size;

  INLINE Floats get(Index at) const {
    if (at + LANES <= size) return load(data + at);
    return lane_numbers() < int32_t(size - at) ? load(data + at, size - at) : splat(-INFINITY);
  }

  // `mask` has a bit for each token, which is set if it is allowed.
  void forbid(const uint8_t* mask, float value) const {
    for (Index at = 0; at < size; at += 8) {
      uint8_t allowed = mask[at / 8];
      if (allowed == 0 && at + 8 <= size) {
        std::fill(data + at, data + at + 8, value);
      } else if (allowed != 0xff) {
        for (Index bit = 0; bit < min<Index>(8, size - at); bit++) {
          if (!(allowed >> bit & 1)) data[at + bit] = value;
        }
      }
    }
  }

  float highest(Index first, Index last) const {
    Floats top = splat(-INFINITY);
    for (Index at = first; at < last; at += LANES) top = larger(top, get(at));
    return max_of(top);
  }

  float weight_of_block(Index first, float top, float scale) const {
    Floats weights{};
    for (Index at = first; at < min(size, first + DRAW_BLOCK); at += LANES) weights += exponential((get(at) - top) * scale);
    return sum_of(weights);
  }

  double weight(float top, float scale) const {
    double sum = 0;
    for (Index first = 0; first < size; first += DRAW_BLOCK) sum += weight_of_block(first, top, scale);
    return sum;
  }
};

// The first of `count` at which the weights add up to more than `share` of their sum. Its own is not 0.
template <class Weight>
Index invert(Index count, double share, double sum, const Weight& weight_of) {
  Index chosen = 0;
  double so_far = 0;
  for (Index index = 0; index < count && so_far <= share * sum; index++) {
    float weight = weight_of(index);
    if (weight > 0) chosen = index;
    so_far += weight;
  }
  return chosen;
}

// In falling order. Places that no token fills keep minus infinity.
void find_likeliest(Logits logits, Index count, Index* ids, float* values) {
  std::fill(ids, ids + count, 0);
  std::fill(values, values + count, -INFINITY);
  for (Index first = 0; count > 0 && first < logits.size; first += DRAW_BLOCK) {
    Index last = min(logits.size, first + DRAW_BLOCK);
    if (logits.highest(first, last) <= values[count - 1]) continue;
    for (Index id = first; id < last; id++) {
      Index place = count;
      for (; place > 0 && logits.data[id] > values[place - 1]; place--) {
        if (place < count) ids[place] = ids[place - 1], values[place] = values[place - 1];
      }
      if (place < count) ids[place] = id, values[place] = logits.data[id];
    }
  }
}

struct Request {
  float temperature, block_share, token_share, is_too_short, wants_raw;
};

}  // namespace

// Of softmax(scale * logits): each row's log-sum-exp and, unless null, its entropy. What a mask
// forbids becomes MASKED.
KERNEL softmax_totals(const Matrix& logits, const Matrix* masks, const Matrix& totals, const Matrix* entropies, double scale) {
  Index rows = logits.rows, words = logits.columns;
  REQUIRE(logits.is(FLOAT32, rows, words) && totals.is(FLOAT32, 1, rows) && scale > 0);
  REQUIRE((!masks || masks->is(UINT8, rows, divide_up(words, 8))) && (!entropies || entropies->is(FLOAT32, 1, rows)));
  for_each_row(rows, words, [&](Index row) {
    Logits own{logits.at(row), words};
    if (masks) own.forbid(masks->at<uint8_t>(row), MASKED);
    float top = own.highest(0, words);
    double weight = own.weight(top, scale);
    *totals.at(0, row) = top * float(scale) + std::log(weight);
    if (!entropies) return;
    Floats weighted{};
    for (Index at = 0; at < words; at += LANES) {
      Floats below = larger(splat(MASKED), (own.get(at) - top) * float(scale));
      weighted += exponential(below) * below;
    }
    *entropies->at(0, row) = std::log(weight) - sum_of(weighted) / weight;
  });
  return nullptr;
}

// Replaces each logit by p * (constant + slope * log p). `terms` has a row's total, constant and slope.
KERNEL softmax_backward(const Matrix& logits, const Matrix& terms, double scale) {
  REQUIRE(logits.is(FLOAT32, logits.rows, logits.columns) && terms.is(FLOAT32, logits.rows, 3));
  for_each_row(logits.rows, logits.columns, [&](Index row) {
    Row own = logits.row(row);
    float total = *terms.at(row, 0), constant = *terms.at(row, 1), slope = *terms.at(row, 2);
    for (Index at = 0; at < own.size; at += LANES) {
      Floats logprob = larger(splat(-100), own.get(at) * float(scale) - total);
      own.set(at, exponential(logprob) * (constant + slope * logprob));
    }
  });
  return nullptr;
}

// A row of `ids` gets the drawn token and then the likeliest ones. A row of `logprobs` gets the
// drawn one's as it was drawn, and then the raw ones of all those in `ids`.
KERNEL draw(const Matrix& logits, const Matrix* masks, const Matrix& requests, const Matrix& stop_ids, const Matrix& ids,
            const Matrix& logprobs) {
  Index rows = logits.rows, words = logits.columns, listed = ids.columns;
  REQUIRE(logits.is(FLOAT32, rows, words) && words > 0 && (!masks || masks->is(UINT8, rows, divide_up(words, 8))));
  REQUIRE(requests.is(FLOAT32, rows, 5) && stop_ids.is(INT64, 1, stop_ids.columns));
  REQUIRE(listed > 0 && ids.is(INT64, rows, listed) && logprobs.is(FLOAT32, rows, 1 + listed));
  for_each_row(rows, words, [&](Index row) {
    const Request& request = *(const Request*)requests.at(row);
    Logits own{logits.at(row), words};
    float* found = logprobs.at(row);
    if (masks) own.forbid(masks->at<uint8_t>(row), -INFINITY);
    float top = own.highest(0, words), raw_total = 0;
    if (request.wants_raw) {
      raw_total = top + std::log(own.weight(top, 1));
      find_likeliest(own, listed - 1, ids.at<Index>(row, 1), found + 2);
      for (Index place = 2; place <= listed; place++) found[place] -= raw_total;
    }
    if (request.is_too_short) {
      for (Index stop = 0; stop < stop_ids.columns; stop++) {
        Index id = *stop_ids.at<Index>(0, stop);
        if (0 <= id && id < words) own.data[id] = -INFINITY;
      }
      top = own.highest(0, words);
    }

    float scale = request.temperature ? min(1 / request.temperature, 1e30f) : 1;
    double weight = own.weight(top, scale);
    Index token = min<Index>(words - 1, std::find(own.data, own.data + words, top) - own.data);
    if (request.temperature) {
      auto of_block = [&](Index block) { return own.weight_of_block(block * DRAW_BLOCK, top, scale); };
      Index block = invert(divide_up(words, DRAW_BLOCK), request.block_share, weight, of_block), first = block * DRAW_BLOCK;
      auto of_token = [&](Index at) { return exponential(splat((own.data[first + at] - top) * scale))[0]; };
      token = first + invert(min(DRAW_BLOCK, words - first), request.token_share, of_block(block), of_token);
    }
    *ids.at<Index>(row) = token;
    found[0] = (own.data[token] - top) * scale - std::log(weight);
    found[1] = own.data[token] - raw_total;
  });
  return nullptr;
}
