"""The baselines that ThreadCred is compared with, implemented as a competent user would."""
