"""Each kernel beside the torch code that it must equal, on seeded shapes of odd sizes."""

import copy
import math
import random

import pytest
import torch
from torch.nn.functional import gelu, rms_norm, silu
from torch.testing import assert_close

from etude.core.errors import EtudeError
from etude.core.sampling import Sampling
from etude.engine.cpu import adamw
from etude.engine.cpu import drawing as kernel_drawing
from etude.engine.cpu.activation_cache import Encoding
from etude.engine.cpu.attention import LearningLayout
from etude.engine.cpu.buffers import Buffers
from etude.engine.cpu.head import ChunkedHead
from etude.engine.cpu.library import call
from etude.engine.cpu.product import Precision, pack, packed_bytes, product
from etude.engine.forward.attention import AttentionVariant
from etude.engine.forward.masks import PackedMasks
from etude.engine.forward.tree import PrefixTree
from etude.engine.scheduling import drawing
from etude.engine.scheduling.drawing import SequenceState

pytestmark = pytest.mark.usefixtures("kernels")

SIZES = (1, 2, 5, 7, 16, 33, 70, 131, 200)
DTYPES = [torch.float32, torch.bfloat16]
CLOSE = {torch.float32: 1e-5, torch.bfloat16: 1e-2}
ERRORS = {Precision.EXACT: 2e-6, Precision.INT16: 2e-3, Precision.INT8: 5e-2}


def seeded(count):
    for seed in range(count):
        torch.manual_seed(seed)
        yield random.Random(seed)


def inside_a_wider(rows, columns, dtype=torch.float32):
    """It ends where its memory does, so that AddressSanitizer sees a read past it."""
    return torch.randn(rows, columns + 3).to(dtype)[:, 3:]


def either_way(draw, rows, columns):
    return inside_a_wider(rows, columns) if draw.random() < 0.5 else inside_a_wider(columns, rows).T


def packed(weight, precision):
    out = torch.empty(packed_bytes(weight.shape, precision), dtype=torch.uint8)
    pack(weight, out, precision)
    return out


def times(a, b, precision, columns=None):
    out = torch.empty(len(a), columns or len(b))
    product(a, b, out, precision)
    return out


def near(found, expected, share):
    return (found.double() - expected.double()).norm() <= share * (1e-3 + expected.double().norm())


@pytest.mark.parametrize("precision", Precision)
def test_bfloat16_weights_are_packed_as_their_float32_values_are(precision):
    for draw in seeded(20):
        depth = draw.choice([*SIZES, 321, 641, 1301])
        x, weight = torch.randn(3, depth), inside_a_wider(draw.choice(SIZES), depth, torch.bfloat16)
        found = times(x, packed(weight, precision), precision, len(weight))
        assert found.equal(times(x, packed(weight.float(), precision), precision, len(weight)))


@pytest.mark.parametrize("precision", Precision)
def test_products(precision, set_threads):
    for draw in seeded(60):
        set_threads(draw.choice([1, 1, 3]))
        rows, columns = draw.choice(SIZES), draw.choice([*SIZES, 300])
        depth = draw.choice([*SIZES, 321, 641, 1301])
        a, b = either_way(draw, rows, depth), either_way(draw, columns, depth)
        a *= 10.0 ** draw.randint(-8, 8)
        expected, out = a.double() @ b.double().T, inside_a_wider(rows, columns)
        allowed = ERRORS[precision] * a.norm() * b.norm() / math.sqrt(depth)
        if precision is Precision.INT8 or draw.random() < 0.3:
            b = packed(b.contiguous(), precision)
        addend = draw.choice([None, out, inside_a_wider(rows, columns)])
        if addend is not None:
            expected += addend.mul_(a.norm() / rows)
        product(a, b, out, precision, addend)
        assert (out - expected).norm() <= allowed + 1e-6 * expected.norm()


@pytest.mark.parametrize(("rows", "depth"), [(2700, 40), (700, 3500)])
def test_a_product_too_large_to_pack_at_once(rows, depth):
    a, b = torch.randn(rows, depth), torch.randn(9, depth)
    assert near(times(a, b, Precision.INT16), a @ b.T, 5e-4)


@pytest.mark.parametrize("precision", [Precision.EXACT, Precision.INT16])
def test_a_row_gets_the_same_bits_alone_in_company_and_from_packed_weights(precision, set_threads):
    a, b = torch.randn(50, 700), torch.randn(75, 700)
    whole = times(a, b, precision)
    set_threads(3)
    assert times(a[7:8], b, precision).equal(whole[7:8])
    assert times(a, packed(b, precision), precision, len(b)).equal(whole)


def test_integers_cannot_overflow_where_rows_are_alike_or_hold_one_number():
    rows = torch.stack(
        [torch.ones(640), -torch.ones(640), 1e6 * torch.eye(640)[5], torch.zeros(640)]
    )
    assert_close(times(rows, rows, Precision.INT16), rows @ rows.T, rtol=1e-3, atol=0)


def test_integers_are_closer_than_bfloat16_also_beside_outliers():
    torch.manual_seed(0)
    a, b = torch.randn(40, 576), torch.randn(50, 576)
    a[:, 3] *= 100
    rounded = a.bfloat16().float() @ b.bfloat16().float().T
    assert (times(a, b, Precision.INT16) - a @ b.T).norm() < (rounded - a @ b.T).norm() / 4


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_what_is_not_finite_stays_so(precision, bad):
    a, b = torch.randn(3, 20), torch.randn(4, 20)
    a[1, 2] = b[2, 5] = bad
    found = times(a, packed(b, precision), precision, len(b))
    assert found.isfinite().equal((a @ b.T).isfinite())


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="product needs"):
        times(torch.randn(3, 5), torch.randn(4, 6), Precision.EXACT)
    with pytest.raises(ValueError, match="swiglu needs"):
        call("swiglu", torch.randn(3, 5), torch.empty(3, 3))


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms(dtype):
    for draw in seeded(15):
        rows, heads, size = draw.choice(SIZES), draw.choice([1, 3]), draw.choice(SIZES[1:])
        x, gradient, addend, out = (inside_a_wider(rows, heads * size, dtype) for _ in range(4))
        weight, parts = torch.randn(size).to(dtype), torch.empty(draw.choice([1, 4]), size)
        leaves = [each.double().requires_grad_() for each in (x, weight)]
        expected = rms_norm(leaves[0].view(rows, heads, size), [size], leaves[1], 0.01).flatten(1)
        of_x, of_weight = torch.autograd.grad(expected, leaves, gradient.double())
        call("rms_norm", x, weight, out, 0.01)
        assert near(out, expected, CLOSE[dtype])
        call("rms_norm_backward", gradient, x, weight, addend, gradient, parts, 0.01)
        assert near(gradient, of_x + addend, CLOSE[dtype]) and near(parts.sum(0), of_weight, 1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rotation_and_its_inverse(dtype):
    for draw in seeded(15):
        rows, heads, half = draw.choice(SIZES), draw.randint(1, 4), draw.choice(SIZES[:6])
        width = 2 * half * heads
        x, angles = inside_a_wider(rows, width + 5, dtype), torch.randn(rows, half).repeat(1, 2)
        first, second = x[:, :width].float().view(rows, heads, 2, half).unbind(2)
        expected = torch.cat([first, second], 2) * angles.cos()[:, None]
        expected += torch.cat([-second, first], 2) * angles.sin()[:, None]
        out = torch.empty(x.shape)
        call("rotate", x, angles.cos(), angles.sin(), out, heads, 1.0)
        assert_close(out, torch.cat([expected.flatten(1), x[:, width:]], 1))
        call("rotate", out, angles.cos(), angles.sin(), out, heads, -1.0)
        assert_close(out, x.float())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gated_mlp(dtype):
    for draw in seeded(15):
        rows, size = draw.choice(SIZES), draw.choice(SIZES)
        gate_up = inside_a_wider(rows, 2 * size, dtype).mul_(draw.choice([1, 100]))
        out, gradient = (inside_a_wider(rows, size, dtype) for _ in range(2))
        leaf = gate_up.double().requires_grad_()
        expected = silu(leaf[:, :size]) * leaf[:, size:]
        expected.backward(gradient.double())
        call("swiglu", gate_up, out)
        call("swiglu_backward", gradient, gate_up)
        assert near(out, expected, CLOSE[dtype]) and near(gradient, expected, CLOSE[dtype])
        assert near(gate_up, leaf.grad, CLOSE[dtype])


def test_gelu():
    for draw in seeded(15):
        x = inside_a_wider(draw.choice(SIZES), draw.choice(SIZES)).mul_(draw.choice([1, 5, 1000]))
        expected = gelu(x.double(), approximate="tanh")
        call("gelu", x)
        assert near(x, expected, CLOSE[torch.float32])


@pytest.mark.parametrize(
    ("encoding", "error"),
    [(Encoding.FLOAT32, 0), (Encoding.ROUNDED, 1.6e-5), (Encoding.BFLOAT16, 2**-8)],
)
def test_records_are_read_as_they_were_written(encoding, error):
    for draw in seeded(20):
        rows, width = draw.choice(SIZES[1:6]), draw.choice(SIZES)
        states = torch.randn(rows, width + 1)[:, :width] * 10.0 ** draw.randint(-9, 9)
        size = [4 * width, 4 + 2 * width, 2 * width][encoding]
        records = [torch.zeros(8 + size, dtype=torch.uint8) for _ in range(rows - 1)]
        addresses = torch.tensor([0, *(record.data_ptr() for record in records)])
        found = torch.ones(rows, width)
        call("write_records", states, addresses, 8, encoding)
        call("read_records", found, addresses, 8, encoding)
        allowed = error * states.abs().amax(1, keepdim=True)
        assert ((found - states).abs() <= allowed)[1:].all() and (found[0] == 1).all()
        assert not any(record[:8].any() for record in records)


@pytest.mark.parametrize("value", [0, math.nan, math.inf])
def test_a_rounded_record_keeps_zeros_and_what_is_not_finite(value):
    states, record = torch.zeros(1, 19), torch.empty(42, dtype=torch.uint8)
    states[0, 2] = value
    for kernel in ("write_records", "read_records"):
        call(kernel, states, torch.tensor([record.data_ptr()]), 0, True)
    assert states.isnan().all() if value else not states.any()


def test_bfloat16_is_rounded_as_torch_rounds_it():
    ties = torch.tensor([0x3F808000, 0x3F818000, 0x7F7FFFFF], dtype=torch.int32).view(torch.float32)
    x = torch.cat([ties, torch.tensor([math.inf, math.nan]), torch.randn(100)])[None]
    out = torch.empty(x.shape, dtype=torch.bfloat16)
    call("rotate", x, torch.ones(1, 2), torch.ones(1, 2), out, 0, 1.0)
    assert_close(out, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


def random_tree(draw):
    sequences = [(0,)]
    for _ in range(draw.randint(0, 12)):
        start = draw.choice(sequences)[: draw.choice([0, 3, 40, 200])]
        sequences.append(start + tuple(draw.choices(range(9), k=draw.choice([1, 2, 9, 60]))))
    return PrefixTree.of(sequences)


def test_attention_on_a_tree(set_threads):
    for draw in seeded(30):
        set_threads(draw.choice([1, 1, 3]))
        tree, size = random_tree(draw), draw.choice([1, 6, 32, 40, 64, 256])
        key_heads, group = draw.choice([(1, 1), (2, 3), (3, 1), (1, 7), (1, 33)])
        variant = AttentionVariant(draw.choice([0.1, 0.3]), draw.choice([None, None, 1, 5, 50]))
        shapes = [
            (len(tree.tokens), heads, size) for heads in (key_heads * group, *[key_heads] * 2)
        ]
        q, k, v = states = [torch.randn(shape, requires_grad=True) for shape in shapes]

        nodes, positions = torch.arange(len(q)), torch.tensor(tree.positions)
        visible = (nodes <= nodes[:, None]) & (nodes[:, None] < torch.tensor(tree.ends))
        visible &= positions[:, None] - positions < (variant.window or math.inf)
        keys, values = (each.repeat_interleave(group, 1) for each in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q, keys) * variant.scale
        weights = scores.masked_fill(~visible, -math.inf).softmax(-1)
        expected = torch.einsum("hqk,khd->qhd", weights, values)

        found = LearningLayout(tree, Buffers()).attend(q, k, v, variant)
        gradient = torch.randn_like(found)
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
        ours, theirs = (torch.autograd.grad(each, states, gradient) for each in (found, expected))
        assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def random_masks(draw, rows, words):
    sparse = [1 | 1 << draw.randrange(words) for _ in range(rows)]
    return [draw.choice([None, each, 1 | draw.getrandbits(words)]) for each in sparse]


def allowed_by(masks, words):
    return torch.tensor([[m is None or bool(m >> i & 1) for i in range(words)] for m in masks])


def test_the_head_under_masks():
    for draw in seeded(20):
        count, words = draw.choice(SIZES[:6]), draw.choice([*SIZES[1:], 777])
        hidden = torch.randn(count, 9, requires_grad=True)
        weight = torch.randn(words, 9, requires_grad=True)
        masks, scale = random_masks(draw, count, words), draw.choice([0.3, 1, 4])
        allowed, rows = allowed_by(masks, words), torch.randint(count, [2 * count])
        tokens = torch.multinomial(allowed[rows].float(), 1).flatten()
        logprobs = (scale * hidden @ weight.T).masked_fill(~allowed, -1e9).log_softmax(1)
        expected = logprobs[rows, tokens], -(logprobs.exp() * logprobs).sum(1)[rows]
        gradients = [torch.randn(len(rows)) for _ in expected]
        wanted = torch.autograd.grad(expected, (hidden, weight), gradients)

        bits = PackedMasks(masks, words, hidden.device).bytes
        head = ChunkedHead(
            rows, tokens, bits, scale, draw.choice([3, 99]), Precision.EXACT, Buffers()
        )
        found = head.logprobs(hidden, weight, entropy=True)
        torch.autograd.backward(found, gradients)
        assert_close(found, expected, atol=1e-4, rtol=1e-4)
        assert_close((hidden.grad, weight.grad), wanted, atol=1e-3, rtol=1e-3)


def test_drawing_gives_the_tokens_that_torch_gives():
    for draw in seeded(30):
        rows, words = draw.choice(SIZES[:5]), draw.choice([3, 77, 256, 1001])
        logits, sequences = 3 * torch.randn(rows, words), []
        for mask in random_masks(draw, rows, words):
            sampling = Sampling(5, draw.choice([0, 2]), draw.choice([0, 0.3, 1, 2]))
            stream, top = random.Random(draw.random()), draw.choice([None, 0, 4])
            sequences.append(SequenceState((0,), sampling, stream, top=top, mask=mask))
        expected = drawing.draw(logits.clone(), copy.deepcopy(sequences), [1, 2])
        found = kernel_drawing.draw(logits, sequences, [1, 2])
        for ours, theirs in zip(found, expected, strict=True):
            assert ours[:3] == pytest.approx(theirs[:3], abs=1e-4)
            assert list(dict(ours.top)) == list(dict(theirs.top))
            assert dict(ours.top) == pytest.approx(dict(theirs.top), abs=1e-4)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(("place", "bad"), [(3, math.nan), (3, math.inf), (..., math.nan)])
def test_drawing_refuses_logits_that_are_not_finite(temperature, place, bad):
    logits = torch.randn(1, 300)
    logits[0, place] = bad
    sequence = SequenceState((0,), Sampling(5, temperature=temperature), random.Random(0), top=2)
    with pytest.raises(EtudeError, match="not finite"):
        kernel_drawing.draw(logits, [sequence], [])


def test_adamw_with_clipping_and_a_rounded_copy():
    for draw in seeded(8):
        size, decay = draw.choice([*SIZES, 70_001]), draw.choice([0, 0.1])
        weight, rounded = torch.randn(size, 2), torch.empty(size, 2, dtype=torch.bfloat16)
        expected = weight.clone().requires_grad_()
        adam = torch.optim.AdamW([expected], lr=0.01, weight_decay=decay)
        state = torch.zeros(()), torch.zeros_like(weight), torch.zeros_like(weight)
        for _ in range(3):
            gradient = torch.randn(size, 2)
            assert_close(adamw.total_norm([gradient, gradient]), math.sqrt(2) * gradient.norm())
            expected.grad = 0.5 * gradient
            adam.step()
            adamw.update(weight, rounded, gradient, state, lr=0.01, weight_decay=decay, clip=0.5)
        assert_close(weight, expected.detach())
        assert_close(state, tuple(adam.state[expected].values()))
        assert rounded.equal(weight.bfloat16())
