package test

const inNamespace = "GOCCL_TEST_IN_NAMESPACE"
