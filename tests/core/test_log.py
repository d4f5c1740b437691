import pytest

from support.processes import run_python


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig()"])
def test_a_warning_is_written_once(set_up):
    code = f"import logging, everflow as tf\nlog = tf.get_logger()\n{set_up}\nlog.info('a'); log.warning('b')"
    result = run_python("-c", code)
    assert (result.stdout, result.stderr) == ("", "WARNING:tensorflow:b\n")
