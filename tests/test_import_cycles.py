from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions count. Those that only a type checker follows do not."""
    graph = grimp.build_graph("etude", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its CycleError names the circle.
    assert order.index("etude.config.base") < order.index("etude.cli.main")
