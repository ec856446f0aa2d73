backend: azure-file
cloudConfig: {hostPath: /etc/kubernetes/azure.json}
azureFile: {keyNamespace: kube-public, secretNamespaces: [default]}
