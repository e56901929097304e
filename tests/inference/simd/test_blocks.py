import numpy as np
import pytest

from bayesunmix.inference.simd.blocks import LANE_COUNT, from_lanes, to_lanes


@pytest.mark.parametrize("pixel_count", [1, LANE_COUNT, LANE_COUNT + 5])
def test_lane_layout_round_trips_and_pads_with_last_pixel(pixel_count):
    values = np.arange(3.0 * pixel_count).reshape(pixel_count, 3)
    lanes = to_lanes(values)
    np.testing.assert_array_equal(lanes[0, :, 0], values[0])
    np.testing.assert_array_equal(lanes[-1, :, -1], values[-1])
    np.testing.assert_array_equal(from_lanes(lanes, pixel_count), values)
