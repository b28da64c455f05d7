"""Train a classifier: `python train.py data.root=photos`."""

from patchguide.cli import train

if __name__ == "__main__":
    train()
