import random

from etude.engine.forward.tree import PrefixTree, count_nodes, split_by_budget


def random_sequences(seed):
    draw = random.Random(seed)
    return [tuple(draw.choices(range(3), k=draw.randint(1, 8))) for _ in range(draw.randint(1, 20))]


def test_each_prefix_is_one_node_and_sees_exactly_its_path():
    for seed in range(100):
        sequences = random_sequences(seed)
        tree = PrefixTree.of(sequences)
        assert len(tree.tokens) == len({s[: i + 1] for s in sequences for i in range(len(s))})
        for ids, path in zip(sequences, tree.paths, strict=True):
            assert tuple(tree.tokens[node] for node in path) == ids
            assert [tree.positions[node] for node in path] == list(range(len(ids)))
            assert [k for k, end in enumerate(tree.ends) if k <= path[-1] < end] == path


def test_micro_batches_hold_every_sequence_once_and_keep_to_the_budget():
    for seed in range(100):
        sequences = random_sequences(seed)
        batches = split_by_budget(sequences, 24)
        assert sorted(index for batch in batches for index in batch) == list(range(len(sequences)))
        for batch in batches:
            assert len(PrefixTree.of([sequences[i] for i in batch]).tokens) <= 24


def test_nodes_are_counted_without_building_the_tree():
    for sequences in map(random_sequences, range(100)):
        assert count_nodes(sequences) == len(PrefixTree.of(sequences).tokens)
