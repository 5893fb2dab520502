"""PANORAMA: phrases of a reply select among masks that a segmenter proposes."""
