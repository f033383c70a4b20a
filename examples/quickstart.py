"""A first look, with NumPy alone."""

import numpy as np

import softreduce

logits = [
    [0.093, 0.1939, -1.0649, 0.4476, -2.0769],
    [-1.8024, 0.3696, 0.7796, -1.0346, 0.473],
    [0.5593, -2.5067, -2.1275, 0.5548, -1.6639],
]
print("cross-entropy:", softreduce.cross_entropy(logits, [1, 2, 3]))
print("with one-hot targets:", softreduce.cross_entropy(logits, np.eye(5)[[1, 2, 3]]))
print("with class weights:", softreduce.cross_entropy(logits, [1, 2, 3], weight=[1, 1, 2, 2, 1]))

scores = [0.3, 1, -0.9, 2, 1.3]
print("softmax:", softreduce.softmax(scores).round(4))
print("softmax within groups:", softreduce.group_softmax(scores, [0, 1, 0, 1, 2]).round(4))

rows = [
    [-0.5734, 1.3489, -1.6266],
    [1.2066, -0.6, -0.9497],
    [-1.5092, 0.877, 1.2036],
    [0.5813, 0.2572, 2.7192],
    [1.3273, 0.2899, -0.2035],
    [0.6973, 2.9523, 0.3111],
]
print("sum within groups:", softreduce.group_reduce(rows, [0, 1, 0, 1, 2, 1], "sum"), sep="\n")
