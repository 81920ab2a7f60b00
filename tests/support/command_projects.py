"""Projects whose harness and grader are both commands."""

from support.project import Project

LAST_WORD = "read -r line; echo ${line##* }"


def rows_project(tmp_path):
    """Return a project with eight rows, and a harness that answers with the last word of each."""
    project = Project(tmp_path / "project")
    project.write_rows("rows.csv", [{"input": f"row {n} says w{n}", "target": f"w{n}", "more": n} for n in range(8)])
    project.write("harness/run.sh", LAST_WORD)
    task = {"kind": "command", "data": "rows.csv", "command": "true"}
    return project.configure(task=task, harness={"command": ["sh", "run.sh"]}, sandbox={"kind": "process"})


def folders_project(tmp_path):
    """Return a project with four folders, in each of which n.txt is to be doubled."""
    project = rows_project(tmp_path)
    for n in range(4):
        project.write(f"cases/case-{n}/instruction.md", "Double the number.")
        project.write(f"cases/case-{n}/n.txt", f"{n}\n")
        project.write(f"cases/case-{n}/stale.txt", "old")
        project.write(f"cases/case-{n}/expected.txt", f"{2 * n}\n")
    project.write("harness/run.sh", "ls; read -r n < n.txt; echo $((2 * n)) > n.txt; rm stale.txt")
    project.write("grade.sh", "ls; diff expected.txt n.txt")
    return project.configure(task={"data": "cases", "command": "sh grade.sh"})
