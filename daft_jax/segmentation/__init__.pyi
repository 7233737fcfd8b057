from .pipeline import segment as segment
