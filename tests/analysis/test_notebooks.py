"""The notebooks run from top to bottom on the shipped model, with no corpus."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[2] / "analysis" / "notebooks"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, figure_count, expected_text",
    [
        ("gradients", 3, "asr / tts"),
        ("embeddings", 2, "unseen speakers"),
        ("tour", 1, "Your order of 25 roses will arrive on Friday."),
    ],
)
def test_notebook_runs_and_stores_no_output(name, figure_count, expected_text, tmp_path):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=900).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == figure_count
    assert expected_text in str(outputs)
    assert os.listdir(tmp_path) == []
