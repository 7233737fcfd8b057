"""Readers of labels, masks, corrections, TextGrids and splines."""
