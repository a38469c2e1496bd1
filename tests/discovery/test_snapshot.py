import pytest

from mastrad.project.discovery.folders import Snapshot


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("agents/a/skills/b.md", True),
        ("agents/a/subagents/b/Skills/c/assets/d.bin", True),
        ("agents/a/schedules/daily.md", True),
        ("schedules/daily.md", True),
        ("schedules/daily.py", True),
        ("workflows/flow.py", True),
        ("agents/a/skills/b/.SKILL.md.swp", False),
        ("agents/a/skills/b/__pycache__/c.pyc", False),
        ("agents/a/workspace/skills/b.md", False),
        ("agents/skills/notes.md", False),
        ("schedules/log.txt", False),
    ],
)
def test_which_edits_matter(project, name, matters):
    snapshot = Snapshot(project.write({name: "old"}).root)
    project.write({name: "newer"})
    changed = snapshot.altered(snapshot.scan_all())
    assert changed == ({project.root / name} if matters else set())
