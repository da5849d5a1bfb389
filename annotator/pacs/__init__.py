"""Searching a PACS, pulling studies from it and sending contours back, over DICOMweb."""
