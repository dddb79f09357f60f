"""The experiments of the BiInfGCN and Graph + MLP papers, and the tables and plots of their results."""
