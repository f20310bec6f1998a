"""The bytes of a `.fpef` file, on which both PopEF files and bundles are built."""
