"""The basis and the weighting in PyTorch alone, from the manual's formulas."""

import torch

PIECES = {
    1: lambda t: [1 - t, t],
    2: lambda t: [(1 - t) ** 2 / 2, -(t**2) + t + 0.5, t**2 / 2],
    3: lambda t: [
        (1 - t) ** 3 / 6,
        (3 * t**3 - 6 * t**2 + 4) / 6,
        (-3 * t**3 + 3 * t**2 + 3 * t + 1) / 6,
        t**3 / 6,
    ],
}


def spline_basis(pseudo, kernel_size, is_open_spline, degree):
    basis, index = torch.ones_like(pseudo[:, :1]), torch.zeros(len(pseudo), 1, dtype=torch.int64)
    place = 1
    for column, size, is_open in zip(pseudo.t(), kernel_size, is_open_spline, strict=True):
        v = column[:, None] * (size - degree * is_open)
        cells = [(v.floor().long() + k) % size for k in range(degree + 1)]
        basis = torch.cat([basis * piece for piece in PIECES[degree](v - v.floor())], 1)
        index = torch.cat([index + cell * place for cell in cells], 1)
        place = place * size
    return basis, index


def spline_weighting(x, weight, basis, weight_index):
    return torch.einsum("es,ei,esio->eo", basis, x, weight[weight_index])
