"""Makes `import everflow.compat.v1.keras.layers` and the like give the modules of Keras."""

from everflow._src.compat.keras import become_keras

become_keras(__name__, api_version=1)
