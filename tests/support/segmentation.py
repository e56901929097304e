"""The accuracy measure of the superpixel tests."""

import numpy as np


def compute_achievable_accuracy(segment_labels, true_labels):
    """Return the proportion of pixels whose true label is the most frequent one in their segment."""
    majority_counts = [
        np.bincount(true_labels[segment_labels == label]).max() for label in np.unique(segment_labels)
    ]
    return sum(majority_counts) / true_labels.size
