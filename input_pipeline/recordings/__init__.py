"""Readers of video, DICOM, raw scanlines, images, arrays, volumes and audio."""
