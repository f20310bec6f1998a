"""The check at load: a plan must agree with its reference on trial inputs before it is used."""
