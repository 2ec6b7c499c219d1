"""The package's release, which the executable behind the bridge must share.

It repeats the file VERSION, because importlib.metadata is slow to import and knows nothing of a
package that was copied rather than installed. A test keeps the two equal.
"""

VERSION = "0.2.0"
