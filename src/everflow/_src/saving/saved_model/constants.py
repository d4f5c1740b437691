"""The fixed names of the SavedModel format."""

from everflow._src.core.exports import export

ASSETS_DIRECTORY = export("saved_model.ASSETS_DIRECTORY")("assets")
ASSETS_KEY = export("saved_model.ASSETS_KEY")("saved_model_assets")
CLASSIFY_INPUTS = export("saved_model.CLASSIFY_INPUTS")("inputs")
CLASSIFY_METHOD_NAME = export("saved_model.CLASSIFY_METHOD_NAME")("tensorflow/serving/classify")
CLASSIFY_OUTPUT_CLASSES = export("saved_model.CLASSIFY_OUTPUT_CLASSES")("classes")
CLASSIFY_OUTPUT_SCORES = export("saved_model.CLASSIFY_OUTPUT_SCORES")("scores")
DEBUG_DIRECTORY = export("saved_model.DEBUG_DIRECTORY")("debug")
DEBUG_INFO_FILENAME_PB = export("saved_model.DEBUG_INFO_FILENAME_PB")("saved_model_debug_info.pb")
DEFAULT_SERVING_SIGNATURE_DEF_KEY = export("saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY")("serving_default")
GPU = export("saved_model.GPU")("gpu")
PREDICT_INPUTS = export("saved_model.PREDICT_INPUTS")("inputs")
PREDICT_METHOD_NAME = export("saved_model.PREDICT_METHOD_NAME")("tensorflow/serving/predict")
PREDICT_OUTPUTS = export("saved_model.PREDICT_OUTPUTS")("outputs")
REGRESS_INPUTS = export("saved_model.REGRESS_INPUTS")("inputs")
REGRESS_METHOD_NAME = export("saved_model.REGRESS_METHOD_NAME")("tensorflow/serving/regress")
REGRESS_OUTPUTS = export("saved_model.REGRESS_OUTPUTS")("outputs")
SAVED_MODEL_FILENAME_PB = export("saved_model.SAVED_MODEL_FILENAME_PB")("saved_model.pb")
SAVED_MODEL_FILENAME_PBTXT = export("saved_model.SAVED_MODEL_FILENAME_PBTXT")("saved_model.pbtxt")
SAVED_MODEL_SCHEMA_VERSION = export("saved_model.SAVED_MODEL_SCHEMA_VERSION")(1)
SERVING = export("saved_model.SERVING")("serve")
TPU = export("saved_model.TPU")("tpu")
TRAINING = export("saved_model.TRAINING")("train")
VARIABLES_DIRECTORY = export("saved_model.VARIABLES_DIRECTORY")("variables")
VARIABLES_FILENAME = export("saved_model.VARIABLES_FILENAME")("variables")

FINGERPRINT_FILENAME = "fingerprint.pb"
INIT_OP_SIGNATURE_KEY = "__saved_model_init_op"
TRAIN_OP_SIGNATURE_KEY = "__saved_model_train_op"
MAIN_OP_KEY = "saved_model_main_op"
LEGACY_INIT_OP_KEY = "legacy_init_op"
