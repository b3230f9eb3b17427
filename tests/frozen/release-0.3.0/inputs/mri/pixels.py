import numpy as np
from PIL import Image


class Pixels:
    name, metric, provenance = "Simulated 8 by 8", "l2", {"revision": "1"}

    def embed(self, images):
        small = [Image.fromarray(image).convert("L").resize((8, 8)) for image in images]
        return np.array([np.ravel(image) / 255 for image in small])
