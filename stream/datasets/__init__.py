"""Loaders of labelled data sets in their publishers' layouts, for training and evaluation."""
