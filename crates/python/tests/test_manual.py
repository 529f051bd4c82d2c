"""The examples of the manual and of the README, on small stand-ins for their files."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import FIXTURES, NLLB, ROOT, SONG, SONGS

RECIPE = """
model: {arch: transformer_tiny, encoder_embed_dim: 16, encoder_ffn_embed_dim: 24}
dataset: {max_tokens: 600}
optimization: {lr: [0.01], max_epoch: 3}
"""


def test_the_examples_run_in_their_order(musicbert, classifier):
    shutil.copytree(FIXTURES / "text", ".", dirs_exist_ok=True)
    shutil.copytree(SONGS, "songs")
    shutil.copytree(NLLB, "facebook/nllb-200-distilled-600M")
    shutil.copy(SONG, "song.mid")
    shutil.copy(musicbert, "music.safetensors")
    shutil.copy(classifier, "genres.safetensors")
    Path("recipe.yaml").write_text(RECIPE)
    for page, least in [("docs/python.md", 8), ("README.md", 1)]:
        examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
        assert len(examples) >= least
        Path("examples.py").write_text("\n".join(examples), "utf-8")
        done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if least > 1:
            assert "Trial 5 " in done.stderr and "on each of 2 ranks" in done.stderr
