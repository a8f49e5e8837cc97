"""Reference answers, by methods that share nothing with streampca's."""

import mpmath
import numpy as np


def centred(rows, center=True, standardize=False):
    """Centre twice in extended precision, so that even a huge offset leaves nothing behind."""
    wide = np.asarray(rows, np.float64).astype(np.longdouble)
    about_mean = wide - wide.mean(axis=0)
    about_mean -= about_mean.mean(axis=0)
    y = (about_mean if center else wide).astype(np.float64)
    if standardize:
        deviations = about_mean.std(axis=0, ddof=1).astype(np.float64)
        y /= np.where(deviations > 0, deviations, 1)
    return y


def svd(rows, **how):
    """The variances and components, from a float64 SVD."""
    _, singular, components = np.linalg.svd(centred(rows, **how), full_matrices=False)
    largest = components[np.arange(len(components)), abs(components).argmax(axis=1)]
    return singular**2 / (len(rows) - 1), components * np.sign(largest)[:, None]


def precise_variances(rows, **how):
    """The variances in 60 digits, for scales so far apart that a float64 SVD loses some."""
    triangle = np.linalg.qr(centred(rows, **how), mode="r")
    with mpmath.workdps(60):
        singular = mpmath.svd_r(mpmath.matrix(triangle.tolist()), compute_uv=False)
        return np.array([float(value**2) for value in singular]) / (len(rows) - 1)


def scored(rows, d, whiten=False, **how):
    """The scores, q and t2 of the rows under their own PCA."""
    variances, components = svd(rows, **how)
    y = centred(rows, **how)
    t = y @ components[:d].T
    q = ((y - t @ components[:d]) ** 2).sum(axis=1)
    return t / np.sqrt(variances[:d]) if whiten else t, q, (t**2 / variances[:d]).sum(axis=1)
