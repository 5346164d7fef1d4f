"""The tutorials work as they are written."""

import re
import shlex

from support import ROOT, command

from leakbench.results import load_run

STEP = re.compile(r"(.*?)```(\w+)\n(.*?)```", re.DOTALL)


def follow(page, tmp_path):
    """Take a tutorial's steps, and return the exit status of each command."""
    done, statuses = None, []
    for prose, language, block in STEP.findall((ROOT / page).read_text()):
        if language == "sh":
            program, *arguments = shlex.split(block)
            assert program == "leakbench"
            done = command(*arguments, cwd=tmp_path)
            statuses.append(done.returncode)
        elif language == "text":
            assert set(block.splitlines()) <= set(done.stdout.splitlines()), done.stdout
        else:
            (tmp_path / re.search(r"Save this as `(.+?)`", prose)[1]).write_text(block)
    return statuses


def test_a_masked_gadget_from_finding_to_fix(tmp_path):
    assert follow("docs/masking-tutorial.md", tmp_path) == [1, 0]
    elements = {finding.element for finding in load_run(tmp_path / "before").results[0].findings}
    assert elements == {"read-bus", "write-bus", "result-bus", "flags"}


def test_from_finding_to_fix(tmp_path):
    assert follow("docs/tutorial.md", tmp_path) == [1, 0, 0, 0]

    before = (tmp_path / "before/report.html").read_text()
    first, second = before.split('id="finding-')[1:]
    assert re.search(r'class="hit"><i>6</i> +if \(ours\[i\] != theirs\[i\]\)', first)
    assert re.search(r"</i>b\w+(\.w)? #0x\w+ <b>◀ secret branch", first)
    assert "modelled cycles" in second.partition("</details>")[0]
    after = (tmp_path / "fix/report.html").read_text()
    assert ('class="factor"' in after, 'id="finding-' in after) == (True, False)
