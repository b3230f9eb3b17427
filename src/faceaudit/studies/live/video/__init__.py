"""Recorded video to tracks of faces and their embeddings, all in memory."""

from faceaudit.studies.live.video.reading import DamagedVideo, Video, open_video
from faceaudit.studies.live.video.tracking import Track
from faceaudit.studies.live.video.watching import Watch, watch

__all__ = ["DamagedVideo", "Track", "Video", "Watch", "open_video", "watch"]
