"""The update rules in plain float64 NumPy, one tensor at a time. Shares no code with voxrecipe."""

import numpy as np


def polar(matrix):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


class Aurora:
    """With `passes=0` this is Muon."""

    def __init__(self, lr, weight_decay, mu=0.9, nesterov=False, passes=2, beta=0.5):
        self.lr, self.weight_decay, self.mu, self.nesterov = lr, weight_decay, mu, nesterov
        self.passes, self.beta = passes, beta
        self.state = {"momentum": 0.0}

    def step(self, weight, gradient):
        momentum = self.mu * self.state["momentum"] + (1 - self.mu) * gradient
        self.state = {"momentum": momentum}
        direction = (1 - self.mu) * gradient + self.mu * momentum if self.nesterov else momentum
        direction = direction.reshape(len(weight), -1)
        rows, columns = direction.shape
        update = polar(direction)
        scales = 1 / np.linalg.norm(direction, axis=1, keepdims=True)
        for _ in range(0 if rows == columns else self.passes):
            update = polar(scales * direction)
            scales *= (columns / rows / (update**2).sum(axis=1, keepdims=True)) ** self.beta
        update = update.reshape(weight.shape) * np.sqrt(max(1, rows / columns))
        return (1 - self.lr * self.weight_decay) * weight - self.lr * update


class Adafactor:
    """Shazeer and Stern (2018), algorithms 4 and 5, at a fixed learning rate.

    `flatten` factors a kernel as one matrix. Otherwise its last two axes are factored.
    """

    def __init__(self, lr, weight_decay, flatten=True):
        self.lr, self.weight_decay, self.flatten = lr, weight_decay, flatten
        self.state = {"step": 0}

    def average(self, key, value):
        decay = 1 - self.state["step"] ** -0.8
        self.state[key] = decay * self.state.get(key, 0.0) + (1 - decay) * value
        return self.state[key]

    def step(self, weight, gradient):
        self.state["step"] += 1
        if self.flatten and gradient.ndim > 2:
            gradient = gradient.reshape(len(gradient), -1)
        squares = gradient**2 + 1e-30
        if gradient.ndim < 2:
            variance = self.average("exp_avg_sq", squares)
        else:
            rows = self.average("exp_avg_sq_row", squares.mean(axis=-1))
            columns = self.average("exp_avg_sq_col", squares.mean(axis=-2))
            rows = rows / rows.mean(axis=-1, keepdims=True)
            variance = rows[..., :, None] * columns[..., None, :]
        update = (gradient / np.sqrt(variance)).reshape(weight.shape)
        update /= max(1, np.sqrt((update**2).mean()))
        return (1 - self.lr * self.weight_decay) * weight - self.lr * update


class AdamW:
    """Loshchilov and Hutter (2019), algorithm 2."""

    def __init__(self, lr, weight_decay, betas=(0.9, 0.999)):
        self.lr, self.weight_decay, self.betas = lr, weight_decay, betas
        self.state = {"step": 0, "exp_avg": 0.0, "exp_avg_sq": 0.0}

    def step(self, weight, gradient):
        (first, second), step = self.betas, self.state["step"] + 1
        mean = first * self.state["exp_avg"] + (1 - first) * gradient
        square = second * self.state["exp_avg_sq"] + (1 - second) * gradient**2
        self.state = {"step": step, "exp_avg": mean, "exp_avg_sq": square}
        update = mean / (1 - first**step) / (np.sqrt(square / (1 - second**step)) + 1e-8)
        return (1 - self.lr * self.weight_decay) * weight - self.lr * update
