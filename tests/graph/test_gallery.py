from pathlib import Path

import pytest

from selbias.errors import GraphError
from selbias.graph import gallery, load_graph

INDEX = Path(__file__).parents[2] / "graphs" / "README.md"
CASES = {name: name for name in gallery()} | {
    "m_bias": "m_bias_measured",
    "two_hurdles": "two_hurdle_interview_on_survivors",
}


@pytest.mark.parametrize("name", gallery())
def test_the_index_gives_each_verdict(name):
    verdict = load_graph(name).check()
    (row,) = (line for line in INDEX.read_text().splitlines() if f"[{name}]" in line)
    assert verdict.sentences()[0].split(":")[0 if not verdict else 1].strip(" .") in row
    assert verdict or verdict.graph.path_text(verdict.open_path) in row


def test_the_gallery_matches_the_named_cases(reference):
    cases = {case["id"]: case for case in reference("recoverability")["cases"]}
    shared = {name: cases[key] for name, key in CASES.items() if key in cases}
    assert len(shared) >= 12
    for name, case in shared.items():
        graph = load_graph(name)
        assert set(graph.dag.edges) == set(map(tuple, case["edges"]))
        assert graph.check().to_dict()["minimal_sets"] == case["minimal_sets"]


def test_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "my graph.dag"
    path.write_bytes("\ufeff# note\r\ndag {\r\nâge -> hired\r\n}\r\n".encode())
    assert list(load_graph(path, selection="hired").dag.edges) == [("âge", "hired")]


def test_unreadable_files(tmp_path):
    with pytest.raises(GraphError, match="Did you mean 'berkson'"):
        load_graph("berksen")
    with pytest.raises(GraphError, match="Cannot read"):
        load_graph(tmp_path)
    path = tmp_path / "wide.dag"
    path.write_text("a -> b", encoding="utf-16")
    with pytest.raises(GraphError, match="not UTF-8"):
        load_graph(path)
    path.write_text("a ->")
    with pytest.raises(GraphError, match=r"wide\.dag: Syntax error"):
        load_graph(path)
