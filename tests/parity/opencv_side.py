"""Run by a Python with OpenCV 4: saves what each [yolo] layer gives for a saved input."""

import sys

import cv2
import numpy as np

cfg, weights, image, result = sys.argv[1:]
network = cv2.dnn.readNetFromDarknet(cfg, weights)
network.setInput(np.load(image))
np.save(result, np.concatenate(network.forward(network.getUnconnectedOutLayersNames())))
