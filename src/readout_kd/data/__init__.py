"""From an archive of images to a training batch."""
