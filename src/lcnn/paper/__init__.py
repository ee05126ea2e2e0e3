"""The paper's baselines, statistical tests and experiments, which `lcnn reproduce` runs."""

EXPERIMENTS = {
    "uci": "Tables 3-5: LCNN and five baselines on 31 datasets",
    "scaling": "Figs 2-3: fit time and accuracy by training set size",
    "fnn": "Tables 10-11: a dense network on the LIBSVM datasets",
    "complexity": "Section 3: the VC bound, sparsity and convergence",
    "mnist": "Table 8, Fig. 5: eleven regularizers for LeNet",
    "cifar10": "Table 9, Fig. 5: eleven regularizers for CIFAR-10 Quick",
    "overfitting": "Table 9, Fig. 4: CIFAR-10 Quick, overfitted as in the paper",
    "layers": "Beyond the paper: a λ for each layer",
    "imagenet": "Table 7, Fig. 4: AlexNet, VGG-19 and GoogLeNet",
    "autoencoder": "Figs 6-7: a sparse autoencoder's filters and codes",
    "gradients": "Figs 8-9: gradients and test error by epoch",
}
