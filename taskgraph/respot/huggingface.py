"""`respot.huggingface.Callback()`: a Trainer saves at a notice and every `every`, and reports."""

from respot.trainer.frameworks.huggingface.hook import Callback

__all__ = ["Callback"]
