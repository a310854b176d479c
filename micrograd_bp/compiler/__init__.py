"""From Values to native speed: trace → passes → tape → kernels. It knows graphs, not models."""
