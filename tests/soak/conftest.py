from sites.gitea_fixtures import gitea, gitea_site  # noqa: F401
