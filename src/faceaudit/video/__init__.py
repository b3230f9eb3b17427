"""Recorded video to tracks of faces and their embeddings, all in memory."""

from faceaudit.video.files import DamagedVideo, Video, open_video
from faceaudit.video.tracks import Track
from faceaudit.video.watching import Watch, watch

__all__ = ["DamagedVideo", "Track", "Video", "Watch", "open_video", "watch"]
