"""Apply a saved model: `python evaluate.py checkpoint=RUN/model.safetensors data.root=new`."""

from patchguide.cli import evaluate

if __name__ == "__main__":
    evaluate()
