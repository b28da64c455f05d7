"""VLFeat's dense SIFT, Gaussian mixture and Fisher encoder (Debian's libvlfeat-dev), by ctypes."""

import ctypes
import ctypes.util
from ctypes import c_int, c_size_t, c_void_p

import numpy as np

FLOAT, IMPROVED_FISHER, KMEANS_INITIALIZATION = 1, 3, 0
library = ctypes.CDLL(ctypes.util.find_library("vl") or "libvl.so")


def call_library(name: str, *arguments: object, result_type: type | None = None) -> object:
    """Call `vl_<name>`. Integers are passed as size_t, which in a register also fits an int."""
    function = library[f"vl_{name}"]
    function.restype = result_type
    converted = [
        a.ctypes.data_as(c_void_p)
        if isinstance(a, np.ndarray)
        else c_size_t(a)
        if isinstance(a, int)
        else a
        for a in arguments
    ]
    return function(*converted)


class _Filter(ctypes.Structure):
    """The leading fields of VlDsiftFilter, whose accessors are inline and not exported."""

    _fields_ = (
        ("shape_steps_bounds", c_int * 8),
        ("geometry", c_int * 5),
        ("flat_window", c_int),
        ("window_size", ctypes.c_double),
        ("count", c_int),
        ("length", c_int),
        ("frames", ctypes.POINTER(ctypes.c_double)),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def compute_dense_sift(
    image: np.ndarray, stride: int, cell_sizes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return flat-window descriptors (N, 128) and positions in [0, 1] of a float32 (H, W) image."""
    height, width = image.shape
    descriptors, positions = [], []
    for cell_size in cell_sizes:
        sift = call_library(
            "dsift_new_basic", width, height, stride, cell_size, result_type=ctypes.POINTER(_Filter)
        )
        state = sift.contents
        state.flat_window = 1
        call_library("dsift_process", sift, image)
        if state.count > 0:
            descriptors.append(np.ctypeslib.as_array(state.descriptors, (state.count, 128)).copy())
            positions.append(
                np.ctypeslib.as_array(state.frames, (state.count, 4))[:, :2] / (width, height)
            )
        call_library("dsift_delete", sift)
    return np.concatenate(descriptors), np.concatenate(positions).astype(np.float32)


class Mixture:
    def __init__(
        self, points: np.ndarray, component_count: int, max_iterations: int, thread_count: int
    ) -> None:
        self.shape = points.shape[1], component_count
        call_library("set_num_threads", thread_count)
        gmm = c_void_p(call_library("gmm_new", FLOAT, *self.shape, result_type=c_void_p))
        call_library("gmm_set_max_num_iterations", gmm, max_iterations)
        call_library("gmm_set_initialization", gmm, KMEANS_INITIALIZATION)
        call_library(
            "gmm_set_covariance_lower_bound", gmm, ctypes.c_double(1e-4 * points.var(0).max())
        )
        call_library("gmm_cluster", gmm, points, len(points))
        self.means, self.covariances, self.priors = (
            c_void_p(call_library(f"gmm_get_{name}", gmm, result_type=c_void_p))
            for name in ("means", "covariances", "priors")
        )
        # The caller parallelizes the encoding over images.
        call_library("set_num_threads", 1)

    def compute_fisher_vector(self, points: np.ndarray) -> np.ndarray:
        vector = np.empty(2 * self.shape[0] * self.shape[1], np.float32)
        model = self.means, *self.shape, self.covariances, self.priors
        call_library("fisher_encode", vector, FLOAT, *model, points, len(points), IMPROVED_FISHER)
        return vector
