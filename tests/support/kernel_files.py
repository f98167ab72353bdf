"""Made-up /proc and cgroup trees."""

MIB = 1 << 20
GIB = 1 << 30
V1_UNLIMITED = 9223372036854771712


def write_tree(root, files):
    """Writes each value, and a newline as the kernel does, to the file that its key names."""
    root.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n")
    return root


def read_tree(root):
    files = (file for file in root.rglob("*") if file.is_file())
    return {str(file.relative_to(root)): file.read_text().strip() for file in files}
