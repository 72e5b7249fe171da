"""The automatic search behind `fit`: a portfolio of networks, cross-validated and stacked."""
