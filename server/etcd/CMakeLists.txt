# The core's records in etcd, and the election of the active store.
muster_private_proto(etcd_api api)
muster_private_proto(etcd_values values)
muster_library(etcd GENERATED ${api} ${values} USES muster_storage)
