"""What a user of the peers would run. Each script imports only what it needs."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def read(name):
    X = pd.read_csv(name)
    return X, X.pop("y"), X.pop("s")


def fit(name):
    from benchmarks.peer_reduction import as_categories, reduction

    X, y, s = read(name)
    Path("peer-classifier").write_bytes(
        pickle.dumps(reduction().fit(as_categories(X), y, sensitive_features=s))
    )


def sweep(name, n_models, epochs):
    import torch

    from benchmarks.peers import Rows, one_hot, plain_network, train_plainly

    X, y, s = read(name)
    columns = one_hot(X)
    rows = Rows(
        torch.from_numpy(columns.transform(X)).float(), y.to_numpy(), pd.factorize(s)[0]
    )
    for alpha in np.linspace(0.3, 0.9, int(n_models)):
        network = train_plainly(
            plain_network(rows.x.shape[1], alpha), rows, 128, int(epochs), 2e-3
        )
    Path("peer-encoder").write_bytes(pickle.dumps((network, columns)))


def transform(name):
    from benchmarks.peers import plain_z

    network, columns = pickle.loads(Path("peer-encoder").read_bytes())
    pd.DataFrame(plain_z(network, columns, read(name)[0])).to_csv(
        "peer-z.csv", index=False
    )


def predict(name):
    from benchmarks.peer_reduction import as_categories

    peer = pickle.loads(Path("peer-classifier").read_bytes())
    X = as_categories(read(name)[0])
    pd.Series(peer.predict(X)).to_csv("peer-decisions.csv", index=False)


def audit(name, labels):
    from benchmarks.peer_attackers import strongest_auc

    print(strongest_auc(pd.read_csv(name), pd.read_csv(labels)["s"]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
