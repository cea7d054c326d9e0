"""Each function's formula, in float64 NumPy. Nothing here calls tensorkit."""

import math

import numpy as np

KINDS = (
    "identity",
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "sigmoid",
    "tanh",
    "softsign",
    "softplus",
    "silu",
    "gelu",
    "gelu_tanh",
)
KINDS_THAT_NEED_X = ("silu", "gelu", "gelu_tanh")
OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


def wide(array):
    return np.asarray(array).astype(np.float64)


def _sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _normal_distribution(x):
    return np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


def _gelu_tanh_gate(x):
    """(1 + tanh u) / 2 is sigmoid(2u), which does not cancel. Gives it and its slope."""
    factor = 2 * math.sqrt(2 / math.pi)
    u = factor * (x + 0.044715 * x**3)
    return _sigmoid(u), _sigmoid(u) * _sigmoid(-u) * factor * (1 + 3 * 0.044715 * x**2)


_VALUES = {
    "identity": lambda x, p: x,
    "relu": lambda x, p: np.maximum(x, 0),
    "relu6": lambda x, p: np.clip(x, 0, 6),
    "leaky_relu": lambda x, p: np.where(x > 0, x, p * x),
    "elu": lambda x, p: np.where(x > 0, x, p * np.expm1(np.minimum(x, 0))),
    "sigmoid": lambda x, p: _sigmoid(x),
    "tanh": lambda x, p: np.tanh(x),
    "softsign": lambda x, p: x / (1 + np.abs(x)),
    "softplus": lambda x, p: np.logaddexp(0, x),
    "silu": lambda x, p: x * _sigmoid(x),
    "gelu": lambda x, p: x * _normal_distribution(x),
    "gelu_tanh": lambda x, p: x * _gelu_tanh_gate(x)[0],
}
_SLOPES = {
    "identity": lambda x, p: np.ones_like(x),
    "relu": lambda x, p: 1.0 * (x > 0),
    "relu6": lambda x, p: 1.0 * ((x > 0) & (x < 6)),
    "leaky_relu": lambda x, p: np.where(x > 0, 1, p),
    "elu": lambda x, p: np.where(x > 0, 1, p * np.exp(np.minimum(x, 0))),
    "sigmoid": lambda x, p: _sigmoid(x) * _sigmoid(-x),
    "tanh": lambda x, p: 4 * _sigmoid(2 * x) * _sigmoid(-2 * x),
    "softsign": lambda x, p: 1 / (1 + np.abs(x)) ** 2,
    "softplus": lambda x, p: _sigmoid(x),
    "silu": lambda x, p: _sigmoid(x) * (1 + x * _sigmoid(-x)),
    "gelu": lambda x, p: _normal_distribution(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x, p: _gelu_tanh_gate(x)[0] + x * _gelu_tanh_gate(x)[1],
}


def _looked_up(table, x, kind):
    name, parameter = kind if isinstance(kind, tuple) else (kind, 1.0 if kind == "elu" else 0.01)
    return table[name or "identity"](wide(x), parameter)


def activation(x, kind):
    return _looked_up(_VALUES, x, kind)


def slope(x, kind):
    return _looked_up(_SLOPES, x, kind)


def softmax(x, axis=-1):
    powers = np.exp(wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def normalized(x, eps=1e-5):
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    centred -= centred.mean(-1, keepdims=True)  # what rounding left of a large mean
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps)


def finite_differences(loss, array, step=1e-6):
    """The gradient of `loss(array)`, by central differences."""
    gradient = np.empty(array.shape)
    for at in np.ndindex(array.shape):
        change = np.zeros(array.shape)
        change[at] = step
        gradient[at] = (loss(array + change) - loss(array - change)) / (2 * step)
    return gradient


# For each degree, the coefficients of each piece, highest power of t first.
_PIECES = {
    1: np.array([[-1, 1], [1, 0]]),
    2: np.array([[1, -2, 1], [-2, 2, 1], [1, 0, 0]]) / 2,
    3: np.array([[-1, 3, -3, 1], [3, -6, 0, 4], [-3, 3, 3, 1], [1, 0, 0, 0]]) / 6,
}


def spline_basis(pseudo, kernel_size, is_open, degree, arithmetic=np.float32, along=None):
    """(basis, weight_index). With `along`, the basis is differentiated in that dimension."""
    edges, dims = pseudo.shape
    columns = np.arange((degree + 1) ** dims)
    basis, index = np.ones((edges, len(columns))), np.zeros((edges, len(columns)), np.int64)
    for dim, (size, opened) in enumerate(zip(map(int, kernel_size), is_open, strict=True)):
        position = pseudo[:, dim].astype(arithmetic)
        position = np.clip(position, 0, 1) if opened else position - np.floor(position)
        cells = size - degree * bool(opened)
        v = wide(position * np.asarray(cells, arithmetic))
        pieces = [np.polyder(p) * cells if dim == along else p for p in _PIECES[degree]]
        factors = np.stack([np.polyval(piece, v - np.floor(v)) for piece in pieces], axis=1)
        k = columns // (degree + 1) ** dim % (degree + 1)
        basis *= factors[:, k]
        index += (np.floor(v).astype(np.int64)[:, None] + k) % size * math.prod(kernel_size[:dim])
    return basis, index


def spline_basis_backward(grad_basis, pseudo, *spline):
    gradient = np.empty(pseudo.shape)
    for dim in range(pseudo.shape[1]):
        gradient[:, dim] = (wide(grad_basis) * spline_basis(pseudo, *spline, along=dim)[0]).sum(1)
    return gradient


def _sums(values, places, count):
    """Row i is the sum of the rows of `values` whose place is i."""
    totals = np.zeros((count, values.shape[1]))
    for column in range(values.shape[1]):
        totals[:, column] = np.bincount(places, values[:, column], count)
    return totals


def messages(x, sources, weight, basis, index):
    products = np.matmul(wide(x), wide(weight))
    return np.einsum("es,eso->eo", wide(basis), products[index, sources[:, None]])


def messages_backward(grad, x, sources, weight, basis, index):
    """The gradients of x, weight and basis."""
    grad, x, weight, basis = map(wide, (grad, x, weight, basis))
    terms = (basis[:, :, None] * grad[:, None]).reshape(basis.size, grad.shape[1])
    of_products = _sums(terms, (index * len(x) + sources[:, None]).ravel(), len(weight) * len(x))
    of_products = of_products.reshape(len(weight), len(x), grad.shape[1])
    return (
        np.matmul(of_products, weight.swapaxes(1, 2)).sum(0),
        np.matmul(x.T, of_products),
        np.einsum("eo,eso->es", grad, np.matmul(x, weight)[index, sources[:, None]]),
    )


def shares(values, targets, num_targets, aggr, slack=0.0):
    """How much of each message goes into its target's aggregate. Within `slack` is a tie."""
    if aggr == "add":
        return np.ones_like(values)
    counted = np.ones_like(values)
    if aggr == "max":
        largest = np.full((num_targets, values.shape[1]), -np.inf)
        np.maximum.at(largest, targets, values)
        counted = 1.0 * (values >= largest[targets] - slack)
    return counted / _sums(counted, targets, num_targets)[targets]


def aggregate(values, targets, num_targets, aggr="add"):
    return _sums(values * shares(values, targets, num_targets, aggr), targets, num_targets)
