import sys

from dashboards.output import FOLDER, files

for name, text in files().items():
    (FOLDER / name).write_text(text)
    sys.stdout.write(f"{FOLDER / name}\n")
