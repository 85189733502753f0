"""The Django project that every contender runs in, each under its own interpreter."""
