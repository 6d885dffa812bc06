"""The formats of learning platforms: their downloads, their grade sheets and their archives of feedback."""
