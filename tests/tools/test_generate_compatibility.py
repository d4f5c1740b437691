from pathlib import Path

import pytest

from support.processes import run_python

TOOL = Path(__file__).parents[2] / "tools" / "generate_compatibility.py"


@pytest.mark.slow
def test_the_page_follows_the_other_pages(tmp_path):
    topic = tmp_path / "topic.md"
    topic.write_text("# A topic\n\n## Differences from TensorFlow\n\n- One.\n\n## More\n\n- Two.\n")
    assert run_python(TOOL, "--docs", tmp_path).returncode == 0
    page = (tmp_path / "compatibility.md").read_text()
    assert page.endswith("### [A topic](topic.md#differences-from-tensorflow)\n\n- One.\n")
    assert "| `tf.nest` | 5 | 5 | 100% |" in page and "- `tf.lite`: all of it\n  - The converter" in page
    assert run_python(TOOL, "--docs", tmp_path, "--check").returncode == 0
    topic.write_text("# A topic\n")
    assert "out of date" in run_python(TOOL, "--docs", tmp_path, "--check").stderr
