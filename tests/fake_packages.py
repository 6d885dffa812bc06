"""Installs small distributions with data files into a temporary environment, as pip would."""

import csv


def install(prefix, name, module, data=(), requires=(), code=""):
    """`data` are paths relative to `prefix`. Returns the site-packages folder."""
    site = prefix / "lib/python3/site-packages"
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    contents = {f"{module}/__init__.py": code} | {f"../../../{path}": "data" for path in data}
    for path, text in contents.items():
        (site / path).resolve().parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    with open(info / "RECORD", "w", newline="") as record:
        csv.writer(record).writerows([path, "", ""] for path in contents)
    headers = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
    (info / "METADATA").write_text("\n".join(headers) + "\n")
    return site
